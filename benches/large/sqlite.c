/* One short query. scripts/bench links it with all of SQLite. */

#include <stdio.h>

typedef struct sqlite3 sqlite3;
int sqlite3_open(const char *file, sqlite3 **database);
int sqlite3_exec(sqlite3 *database, const char *sql, int (*each)(void *, int, char **, char **), void *data,
                 char **error);

static int print(void *data, int count, char **values, char **names) { return puts(values[count - 1]) < 0; }

int main(void) {
  sqlite3 *database = NULL;
  return sqlite3_open(":memory:", &database) ||
         sqlite3_exec(database, "select upper('jit') || (6 * 7)", print, NULL, NULL);
}
