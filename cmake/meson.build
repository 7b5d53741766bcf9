values = {
  'version': meson.project_version(),
  'soversion': soversion,
  'libdir': get_option('prefix') / get_option('libdir'),
  'includedir': get_option('prefix') / get_option('includedir'),
}
foreach name : ['tutti-config.cmake', 'tutti-config-version.cmake']
  configure_file(input: name + '.in', output: name, configuration: values,
                 install_dir: get_option('libdir') / 'cmake' / 'tutti')
endforeach
