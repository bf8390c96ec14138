"""The timing harness. It measures each job and its baselines in the same run.

`cases` defines what is measured, `measurement` runs it and `report` formats it. Each other module defines the jobs
of one problem family or interface, and lists them as scaling cases and as fixed-size cases.
"""
