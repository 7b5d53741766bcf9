sources += files(
  'arguments.cpp', 'calibration.cpp', 'close.cpp', 'communicator.cpp', 'device_api.cpp', 'device_api_set_up.cpp',
  'device_buffers.cpp', 'group.cpp', 'plan.cpp', 'rings.cpp', 'sdma_set_up.cpp', 'set_up.cpp', 'status_writer.cpp',
  'transfers.cpp', 'trials.cpp', 'user_reports.cpp', 'watchdog.cpp',
)
