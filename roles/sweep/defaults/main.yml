---
sweep_report: true
