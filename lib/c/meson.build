sources += files(
  'composed.cpp', 'handle.cpp', 'interface.cpp', 'options.cpp', 'packed.cpp',
)
