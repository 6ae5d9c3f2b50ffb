"""The one record of a kernel launch, its launch.json, and the limits that it must keep."""
