if not verbs_dep.found()
  subdir_done()
endif

leaks_test = executable('leaks-test',
  'snapshot.cpp',
  'leaks_test.cpp',
  'fault_injection.cpp',
  'trial.cpp',
  dependencies: [softnic_dep, catch_main_dep, internals_dep],
  link_args: '-Wl,--wrap=accept4,--wrap=memfd_create,--wrap=mmap64,--wrap=munmap,--wrap=socket',
  override_options: quick_build,
)
leaks_env = {'LD_LIBRARY_PATH': softnic_dir}
common = {'env': leaks_env, 'timeout': 900, 'priority': 1}
test('failed set-ups', leaks_test, args: '[setup]~[slow]', suite: ['host', 'long'], kwargs: common)
test('failed allocations and verbs calls', leaks_test, args: '[slow]', suite: ['slow', 'long'], kwargs: common)
if not meson.is_cross_build()
  # TSan cannot follow the stand-in's writes from another process.
  if get_option('b_sanitize') != 'thread'
    leaks_env += {'SOFTNIC_FABRIC': meson.current_build_dir() / 'kill.fabric'}
  endif
  test('leaks after a kill', leaks_test, args: '[kill]', suite: 'host', env: leaks_env, timeout: 120)
endif
