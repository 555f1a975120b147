cc = meson.get_compiler('c')
openmp = dependency('openmp', language: 'c', required: get_option('openmp'))
numpy_include = run_command(py, '-c', 'import numpy; print(numpy.get_include())', check: true).stdout().strip()

# The inner loops are compiled once for each instruction set, and simd.pyx selects one at run time.
instruction_sets = {'plain': []}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': ['-mavx2', '-mfma'],
    'avx512': ['-mfma', '-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mavx512vnni',
               '-mprefer-vector-width=512'],
  }
endif
loop_libraries = []
foreach name, flags : instruction_sets
  loop_libraries += static_library('loops_' + name, 'loops/loops.c',
    c_args: flags + ['-DDISPATCH_TABLE_NAME=dispatch_table_' + name, '-fopenmp-simd', '-fno-math-errno',
                     '-fno-trapping-math', '-ffp-contract=fast'],
    gnu_symbol_visibility: 'hidden',
  )
endforeach

directives = ['-Xboundscheck=@0@'.format(get_option('bounds_checks').to_string('True', 'False')),
              '-Xwraparound=False', '-Xcdivision=True', '-Xinitializedcheck=False']
native_directory = meson.project_source_root() / 'src/gaborpls/_native'
py.install_sources(native_directory / '__init__.py', subdir: 'gaborpls/_native')
foreach name : ['cholesky', 'faces', 'gabor', 'gram', 'openmp', 'pls', 'rows', 'search', 'simd', 'warp']
  py.extension_module(name, name + '.pyx',
    cython_args: directives + ['--module-name', 'gaborpls._native.' + name],
    c_args: ['-I' + numpy_include, '-DNPY_NO_DEPRECATED_API=NPY_2_0_API_VERSION'],
    include_directories: ['include', 'loops'],
    dependencies: [openmp, cc.find_library('m', required: false)],
    link_with: name == 'simd' ? loop_libraries : [],
    limited_api: '3.14',
    subdir: 'gaborpls/_native',
    install: true,
  )
  py.install_sources(native_directory / name + '.pyi', subdir: 'gaborpls/_native')
endforeach
