sources += files(
  'environment.cpp', 'nccl_settings.cpp', 'peer_map.cpp', 'settings.cpp', 'transports.cpp', 'values.cpp',
  'variables.cpp',
)
