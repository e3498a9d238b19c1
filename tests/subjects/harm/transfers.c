/* Usage: transfers CALL [SCENARIO]. One blocking call moves a megabyte, while its peer makes it wait halfway.
 *
 * By default, ignored signals come meanwhile. With `handled`, a signal with a handler must still cut it short. With
 * `waits`, the peer goes on only at a line of input, and with `orphan` the first process has ended by then. */

#include "harm.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>

enum { SIZE = 1 << 20, FIRST_PART = 1000, ENDLESS = 200 << 20 };

static char data[SIZE], copy[SIZE];
static const char *call, *scenario;
static int ends[2];

static int is(const char *one, const char *other) { return strcmp(one, other) == 0; }

static int receives(void) { return strncmp(call, "recv", 4) == 0; }

static ssize_t transfer(void) {
  char *buffer = receives() ? copy : data;
  struct iovec parts[] = {{buffer, 10}, {buffer, 0}, {buffer + 10, SIZE / 2}, {buffer + 10 + SIZE / 2, SIZE / 2 - 10}};
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = 4};
  if (is(call, "sendfile")) {
    const int file = memfd_create("data", 0);
    REQUIRE(write(file, data, SIZE) == SIZE);
    return sendfile(ends[1], file, &(off_t){0}, SIZE);
  }
  return is(call, "write")     ? write(ends[1], data, SIZE)
         : is(call, "writev")  ? writev(ends[1], parts, 4)
         : is(call, "send")    ? send(ends[1], data, SIZE, 0)
         : is(call, "sendmsg") ? sendmsg(ends[1], &message, 0)
         : is(call, "recv")    ? recv(ends[1], copy, SIZE, MSG_WAITALL)
                               : recvmsg(ends[1], &message, MSG_WAITALL);
}

static void be_the_peer(void) {
  close(ends[1]);
  REQUIRE(!receives() || write(ends[0], data, FIRST_PART) == FIRST_PART);
  is(scenario, "waits") || is(scenario, "orphan") ? await_a_line() : (void)usleep(300000);
  if (receives()) {
    send(ends[0], data + FIRST_PART, SIZE - FIRST_PART, MSG_NOSIGNAL);
    _exit(0);
  }
  ssize_t done = 0;
  for (ssize_t length; (length = read(ends[0], copy + done, SIZE - done)) > 0;)
    done += length;
  REQUIRE(memcmp(copy, data, done) == 0 && (done == SIZE || is(scenario, "handled")));
  _exit(0);
}

static void on_signal(int number) { (void)number; }

/* These never sleep, and yet return early when a signal is pending. */
static void fill(void) {
  char *buffer = malloc(ENDLESS);
  signal_in(10000);
  const int device = open("/dev/urandom", O_RDONLY);
  REQUIRE((is(call, "getrandom") ? getrandom(buffer, ENDLESS, 0) : read(device, buffer, ENDLESS)) == ENDLESS);
}

/* A short datagram is whole, so nothing may be added to it. */
static void receive_datagrams(void) {
  REQUIRE(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
  if (fork() == 0) {
    for (int i = 0; i < 2000; ++i)
      send(ends[0], data, 10, 0), kill(getppid(), SIGWINCH);
    _exit(0);
  }
  for (int i = 0; i < 2000; ++i)
    REQUIRE(recv(ends[1], copy, SIZE, MSG_WAITALL) == 10);
}

/* The write ends early by itself, and raises a signal that is ignored. */
static void write_to_a_reader_that_leaves(void) {
  REQUIRE(signal(SIGPIPE, SIG_IGN) != SIG_ERR && pipe(ends) == 0);
  if (fork() == 0)
    usleep(200000), _exit(0);
  close(ends[0]);
  signal_in(30000);
  const ssize_t done = write(ends[1], data, SIZE);
  REQUIRE(done > 0 && done < SIZE);
}

static void transfer_once(void) {
  REQUIRE((strncmp(call, "write", 5) == 0 ? pipe(ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) == 0);
  const pid_t peer = fork();
  if (peer == 0)
    be_the_peer();
  close(ends[0]);
  for (int i = 1; i <= 3; ++i)
    signal_in(30000 * i);
  if (is(scenario, "handled"))
    signal(SIGALRM, on_signal), ualarm(150000, 0);
  const ssize_t done = transfer();
  REQUIRE(is(scenario, "handled") ? done > 0 && done < SIZE : done == SIZE);
  REQUIRE(!receives() || memcmp(copy, data, done) == 0);
  close(ends[1]);
  expect_success(peer);
}

int main(int argc, char **argv) {
  call = argv[1];
  scenario = argc > 2 ? argv[2] : "";
  for (int i = 0; i < SIZE; ++i)
    data[i] = (char)(i % 251);
  if (is(scenario, "orphan") && fork() != 0)
    return usleep(300000);
  if (is(call, "getrandom") || is(call, "read"))
    fill();
  else if (is(call, "datagrams"))
    receive_datagrams();
  else
    is(scenario, "abandoned") ? write_to_a_reader_that_leaves() : transfer_once();
  say("done");
}
