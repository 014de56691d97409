"""Al/Mg/Si/Cu/Fe alloys: a brute-force screen, and a search by the whole team."""
