site_name: polyad
site_description: Fast tensor decompositions on NumPy, torch, JAX and CuPy
strict: true
use_directory_urls: false # So that the pages open from the disk too.
hooks: [docs/hooks.py] # Makes the home page from the README, and the pages of the reference.
watch: [README.md, src]
exclude_docs: |
  /hooks.py
  __pycache__/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # Neither the build nor the pages use the network.
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.top]

markdown_extensions:
  - pymdownx.details
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      base_path: !relative $docs_dir
      check_paths: true
  - toc:
      permalink: true
      toc_depth: 2

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
            extensions: ["docs/hooks.py:Style"]
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Home: index.md
  - getting-started.md
  - choosing.md
  - Fitting:
      - cp.md
      - constraints.md
      - structure.md
      - losses.md
      - compression.md
      - other-models.md
  - Data:
      - missing.md
      - sparse.md
      - labels.md
      - files.md
  - Results:
      - models.md
      - diagnostics.md
      - theory.md
  - Learning:
      - estimators.md
      - recommending.md
      - moments.md
      - examples.md
  - Running:
      - command-line.md
      - torch-and-jax.md
      - gpu.md
      - clusters.md
      - support.md
      - tensorly.md
  - The project:
      - performance.md
      - extending.md
      - architecture.md
