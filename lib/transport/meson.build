sources += files(
  'copy_queue.cpp', 'memory_table.cpp', 'pcie.cpp', 'port.cpp', 'sdma_queue.cpp', 'socket_nic.cpp', 'tcp.cpp',
  'thunk.cpp',
)
if verbs_dep.found()
  sources += files('verbs_connection.cpp', 'verbs_library.cpp', 'verbs_memory.cpp', 'verbs_nic.cpp')
else
  sources += files('no_verbs.cpp')
endif
