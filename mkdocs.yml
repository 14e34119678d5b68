site_name: unfoldr
site_dir: build/manual
use_directory_urls: false # So that the pages open from the disk too.
exclude_docs: |
  hooks.py
  __pycache__
hooks: [docs/hooks.py]
strict: true
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [docs/hooks.py:Calls]
            separate_signature: true
            docstring_section_style: list
            heading_level: 3
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
            docstring_options: {warnings: false}

nav:
  - index.md
  - Getting started: [tutorial.md, sequences.md, conventions.md, troubleshooting.md]
  - Reconstruction: [guide.md, default-method.md, echoes-and-volumes.md, time-series.md, epi.md, multiband.md, trajectories.md, physics.md, motion.md, server.md]
  - Quantitative imaging: [noise.md, fitting.md]
  - Files: [formats.md, vendors.md, outputs.md]
  - Your own methods: [comparing.md, toolbox.md, training.md]
  - results.md
  - Research: [papers.md, mri-paper.md, geometry.md, video.md]
  - Reference:
      - commands.md
      - api.md
      - recipes.md
      - Model cards:
          - models/auto.md
          - models/merger.md
          - models/denoiser.md
          - models/cine.md
          - models/streaming.md
          - models/video.md
          - models/digits.md
      - citations.md
      - changelog.md
  - Development: [architecture.md, contributing.md]
