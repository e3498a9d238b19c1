/* Runs a query. scripts/bench links it with all of SQLite. The variable WORK asks for that many rows. */

#include <stdio.h>
#include <stdlib.h>

typedef struct sqlite3 sqlite3;
int sqlite3_open(const char *file, sqlite3 **database);
int sqlite3_exec(sqlite3 *database, const char *sql, int (*each)(void *, int, char **, char **), void *data,
                 char **error);

char *sqlite3_mprintf(const char *format, ...);

static int print(void *data, int count, char **values, char **names) { return puts(values[count - 1]) < 0; }

static const char BRIEF[] = "select upper('jit') || (6 * 7)";
static const char ROWS[] =
    "create table sales(id integer primary key, shop, amount); create index by_shop on sales(shop);"
    "with recursive n(i) as (select 1 union all select i + 1 from n where i < %s)"
    "  insert into sales select i, 'shop ' || (i * 7919 %% 1000), i %% 97 from n;"
    "select max(total) from (select sum(amount) total from sales group by shop)";

int main(void) {
  const char *rows = getenv("WORK");
  sqlite3 *database = NULL;
  return sqlite3_open(":memory:", &database) ||
         sqlite3_exec(database, rows ? sqlite3_mprintf(ROWS, rows) : BRIEF, print, NULL, NULL);
}
