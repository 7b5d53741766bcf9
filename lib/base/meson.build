sources += files(
  'endpoint.cpp', 'fork.cpp', 'log.cpp', 'mapping.cpp', 'socket.cpp', 'text.cpp',
)
