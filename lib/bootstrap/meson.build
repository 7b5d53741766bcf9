sources += files(
  'acceptor.cpp', 'agreement.cpp', 'bootstrap.cpp', 'frame.cpp', 'hello.cpp', 'interface.cpp', 'mesh.cpp',
  'rendezvous.cpp', 'secret.cpp', 'signpost.cpp',
)
bootstrap_deps = [dependency('libcrypto', version: '>=1.1.1', static: true, include_type: 'system')]
