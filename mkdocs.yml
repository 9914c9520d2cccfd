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
  - Start: repository/README.md
  - Guide:
      - batching.md
      - benchmarks.md
      - broadcast.md
      - c.md
      - cache.md
      - calls.md
      - command.md
      - containers.md
      - crash-safety.md
      - data-loader.md
      - design.md
      - developing.md
      - dlpack.md
      - embedding-service.md
      - find-a-leak.md
      - gateway.md
      - gpu.md
      - guide.md
      - multiprocessing.md
      - python.md
      - reference.md
      - services.md
      - streams.md
      - text-generation.md
      - troubleshooting.md
      - verification.md
      - waiting.md
      - web-service.md
      - workers.md
  - Reference:
      - Python: reference/python.md
      - C++: reference/cpp.md
      - C: reference/c.md
  - Changelog: repository/CHANGELOG.md
