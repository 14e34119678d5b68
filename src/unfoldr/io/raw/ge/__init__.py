"""GE's raw data: P-files and ScanArchives, which share one header."""
