title: Bad Gradients
author: the Bad Gradients contributors
copyright: "2026"
only_build_toc_files: true

# Once the book is published, say where, and run scripts/notebooks. See book/manual/running.md.
# repository: {url: "https://github.com/OWNER/NAME", branch: main}
# html: {baseurl: "https://OWNER.github.io/NAME"}

execute:
  execute_notebooks: "off" # badgrad has already run them, with papermill

parse:
  myst_enable_extensions: [attrs_block, colon_fence]

sphinx:
  config:
    # Jupyter Book's own list, less sphinx_thebe, which logs an error on every page.
    extensions:
      - sphinx_togglebutton
      - sphinx_copybutton
      - myst_nb
      - jupyter_book
      - sphinx_comments
      - sphinx_external_toc
      - sphinx.ext.intersphinx
      - sphinx_design
      - sphinx_book_theme
    html_title: Bad Gradients
    html_favicon: book/static/icon.svg # without one, a browser logs a 404
    html_context: {default_mode: auto} # light or dark, as the device is; unset, it logs an error
    html_static_path: [book/static]
    html_css_files: [book.css]
    # answer.js loads errors.js and pages.js, which the build writes, and the search's scripts.
    html_js_files:
      [crashes.js, ending.js, scan.js, diagnose.js, answer.js, paste.js, query.js,
       install.js, numbers.js, tables.js, figures.js, sidebar.js]
    templates_path: [book/templates]
    html_theme_options:
      navbar_persistent: [] # the sidebar already has a search box
      show_navbar_depth: 0 # fold the groups, so that all their captions fit on one screen
      use_download_button: true
      search_bar_text: An error or a symptom
    myst_heading_anchors: 3
    nb_merge_streams: true
    nb_render_markdown_format: myst # tables from cells
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
