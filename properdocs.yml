site_name: jaxauc
site_dir: build/site
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            docstring_section_style: list
            heading_level: 3
            members_order: __all__
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
# The table on the first page is the table of contents. The sidebar follows its order.
nav:
  - index.md
  - training.md
  - paper.md
  - labels.md
  - dashboard.md
  - exact.md
  - sweep.md
  - devices.md
  - checkpoints.md
  - pairwise.md
  - recipes.md
  - mistakes.md
  - flax.md
  - keras.md
  - equinox.md
  - migrating.md
  - api.md
  - inputs.md
  - reading.md
  - grid.md
  - performance.md
  - changelog.md
  - contributing.md
