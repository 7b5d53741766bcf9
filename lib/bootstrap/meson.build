bootstrap_sources = files('agreement.cpp', 'bootstrap.cpp', 'door.cpp', 'frame.cpp', 'hello.cpp', 'rendezvous.cpp',
                          'secret.cpp')
# Linked in. A copy of OpenSSL would be twenty times as large, and would read the machine's configuration.
bootstrap_deps = [dependency('libsodium', static: true, include_type: 'system')]
