/* One short script. scripts/bench links it with all of Lua. */

#include <stdio.h>

typedef struct lua_State lua_State;
lua_State *luaL_newstate(void);
int luaL_loadstring(lua_State *state, const char *script);
int lua_pcallk(lua_State *state, int arguments, int results, int handler, long context, void *continuation);
const char *lua_tolstring(lua_State *state, int index, size_t *length);

int main(void) {
  lua_State *state = luaL_newstate();
  return luaL_loadstring(state, "local sum = 0 for i = 1, 100 do sum = sum + i * i end return 'sum ' .. sum") ||
         lua_pcallk(state, 0, 1, 0, 0, NULL) || puts(lua_tolstring(state, -1, NULL)) < 0;
}
