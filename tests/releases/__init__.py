"""What earlier releases wrote and offered, which must go on working.

Each folder is a release's own work, and never changes. To add one, copy the latest `write.py` to a
new folder, and run it with that release on the PYTHONPATH.
"""
