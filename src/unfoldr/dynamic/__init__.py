"""Cine and real-time MRI: the l1-l1 recurrence over the MRI operator."""
