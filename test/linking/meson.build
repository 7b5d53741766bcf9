# What the libraries and the command need at run time.
hide_lib = shared_module('hide', 'hide.cpp')

# A sanitizer's runtime would be one more library.
if not native or get_option('b_sanitize') != 'none'
  subdir_done()
endif

installed = [tutti_lib] + (with_command ? [tutti_command] : [])
foreach _, drop_in : drop_ins
  installed += drop_in
endforeach
test('needed libraries', find_program('needed'), args: installed, suite: 'install')
test('the drop-in alone', find_program('alone'), args: [drop_ins['nccl'], hide_lib], suite: 'install', timeout: 120)
if with_command and verbs_dep.found()
  test('without libibverbs', find_program('without_verbs'), args: [tutti_command, hello_example, hide_lib, softnic_lib],
       suite: 'install', timeout: 120)
endif
