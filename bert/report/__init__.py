"""What a run or a model looks like: `report.html`, and attention maps."""
