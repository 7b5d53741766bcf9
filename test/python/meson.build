# An interpreter cannot load a library that was built with a sanitizer.
if native and with_command and get_option('b_sanitize') == 'none'
  test('Python', find_program('run'), args: meson.project_build_root(), depends: [tutti_command, tutti_lib],
       suite: 'python', timeout: 180)
endif
