sources += files(
  'endpoint.cpp', 'fork.cpp', 'mapping.cpp', 'socket.cpp', 'text.cpp',
)
