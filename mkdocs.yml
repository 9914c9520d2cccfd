# ./run docs builds this site. Its pages ask no other host for anything.
site_name: tensorhop
site_description: Zero-copy, crash-safe tensor transport between processes
site_dir: build/site
use_directory_urls: false
hooks: [scripts/manual/hooks.py]
extra_css: [site.css]
extra:
  generator: false

theme:
  name: material
  font: false
  features: [content.code.copy, content.tabs.link, navigation.footer, navigation.sections, toc.follow]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey}
    - {media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.tabbed: {alternate_style: true}
  - toc:
      permalink: true
      toc_depth: 3
      # These are the anchors that a forge makes.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - index.md
  - choosing.md
  - Python with no change:
      - python/multiprocessing.md
      - python/data-loader.md
  - Guide:
      - guide/tensors.md
      - guide/channels.md
      - guide/writing.md
      - guide/workers.md
      - guide/calls.md
      - guide/serving.md
      - guide/batching.md
      - guide/sharing.md
      - guide/waiting.md
      - guide/processes.md
      - guide/libraries.md
      - guide/gpu.md
      - guide/c.md
  - Operating it:
      - operating/watching.md
      - operating/troubleshooting.md
      - operating/crash-safety.md
      - operating/containers.md
      - operating/gateway.md
  - Reference:
      - Python: reference/python.md
      - C++: reference/cpp.md
      - C: reference/c.md
      - reference/limits.md
      - reference/building.md
      - The command: reference/command.md
      - reference/gateway.md
      - repository/CHANGELOG.md
  - Internals:
      - benchmarks.md
      - internals/design.md
      - internals/verification.md
      - internals/developing.md
