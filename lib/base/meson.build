sources += files(
  'dial.cpp', 'endpoint.cpp', 'fork.cpp', 'log.cpp', 'mapping.cpp', 'socket.cpp', 'text.cpp',
)
