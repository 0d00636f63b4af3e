-- Checks the scripts file by file: luacheck jobthrottle/internal/store/lua
std = 'lua51'
max_line_length = 140
read_globals = { 'redis', 'cjson', 'KEYS', 'ARGV', table = { fields = { 'unpack' } } }
