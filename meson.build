project('gaborpls', 'c', 'cython',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)
subdir('_ext')

# install_subdir takes whatever lies in the tree, and has no patterns. Leave out bytecode, and _native, which
# _ext installs file by file so that a stale extension there cannot replace a new one.
caches = run_command(py, '-c',
  'import glob, sys; print(*glob.glob("**/__pycache__", root_dir=sys.argv[1], recursive=True))',
  meson.project_source_root() / 'src/gaborpls',
  check: true,
).stdout().split()
install_subdir('src/gaborpls', install_dir: py.get_install_dir(), exclude_directories: caches + ['_native'])
