{
 "version": 1,
 "budget": {
  "gpu_hours": 100,
  "lab_hours": 24
 },
 "agents": {
  "operator": {
   "tools": [
    "simulate",
    "run_reactor",
    "deposit",
    "assay"
   ]
  }
 },
 "tools": {
  "run_reactor": {
   "limits": {
    "temperature": [
     "300 K",
     "500 K"
    ]
   }
  },
  "deposit": {
   "approvals": 0
  }
 }
}