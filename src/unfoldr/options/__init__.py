"""Every command's options, declared once and checked before torch is imported."""
