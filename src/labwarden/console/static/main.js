import "./forms.js";
import "./keys.js";
import "./live.js";
