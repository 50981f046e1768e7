site_name: torchdali
site_dir: build/site
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: /source/
hooks: [docs/site/outside_links.py]
extra_css: [site/style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # which would be fetched from another host
  features: [navigation.tabs, navigation.footer, content.code.copy, search.highlight, toc.follow]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # The pages' links use the anchors that GitHub makes.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search:
      # So that "VideoFolder" finds torchdali.datasets.VideoFolder.
      separator: '[\s\-.,:=()\[\]"/]+'
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/site/docstrings.py]
            allow_inspection: false
            docstring_section_style: list
            docstring_options: { warn_missing_types: false }
            heading_level: 3
            members: false
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_root_heading: true
            show_bases: false
            show_labels: false
            show_source: false

nav:
  - Getting started:
      - index.md
      - getting-started/install.md
      - getting-started/coming-from.md
      - getting-started/examples.md
  - Guides:
      - guides/images.md
      - guides/own-dataset.md
      - guides/video.md
      - guides/labels.md
      - guides/scaling-out.md
      - guides/finding-what-is-slow.md
  - Reference:
      - reference/loader.md
      - reference/recording.md
      - reference/transforms.md
      - reference/porting.md
      - reference/detection.md
      - reference/decoding.md
      - reference/video.md
      - reference/video-decoding.md
      - reference/labels.md
      - reference/label-formats.md
      - reference/data-sets.md
      - reference/shards.md
      - reference/resume.md
      - reference/frameworks.md
      - reference/command-line.md
      - reference/building.md
      - benchmarks.md
      - source/CHANGELOG.md
      - Python API:
          - Overview: api/index.md
          - api/torchdali.md
          - api/datasets.md
          - api/labels.md
          - api/transforms.md
          - api/ops.md
  - Internals:
      - architecture.md
      - internals.md
      - source/CONTRIBUTING.md
