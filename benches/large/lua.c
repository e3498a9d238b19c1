/* Runs a script. scripts/bench links it with all of Lua. The variable WORK asks for that many rounds of mixed work. */

#include <stdio.h>
#include <stdlib.h>

typedef struct lua_State lua_State;
lua_State *luaL_newstate(void);
int luaL_loadstring(lua_State *state, const char *script);
const char *lua_pushstring(lua_State *state, const char *text);
int lua_pcallk(lua_State *state, int arguments, int results, int handler, long context, void *continuation);
const char *lua_tolstring(lua_State *state, int index, size_t *length);

static const char BRIEF[] = "local sum = 0 for i = 1, 100 do sum = sum + i * i end return 'sum ' .. sum";
static const char ROUNDS[] = "local function fib(n) if n < 2 then return n end return fib(n - 1) + fib(n - 2) end "
                             "local sum = 0 "
                             "for round = 1, ... do "
                             "  local squares, names = {}, {} "
                             "  for i = 1, 4000 do squares[i] = i * i % 1009 end "
                             "  for i = 1, 400 do names['n' .. i] = squares[i] end "
                             "  sum = sum + fib(18) + squares[round % 4000 + 1] + names.n77 "
                             "end "
                             "return 'sum ' .. sum";

int main(void) {
  const char *rounds = getenv("WORK");
  lua_State *state = luaL_newstate();
  return luaL_loadstring(state, rounds ? ROUNDS : BRIEF) || !lua_pushstring(state, rounds ? rounds : "") ||
         lua_pcallk(state, 1, 1, 0, 0, NULL) || puts(lua_tolstring(state, -1, NULL)) < 0;
}
