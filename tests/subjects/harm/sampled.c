/* Usage: sampled CALL. A thread takes turns at running JIT code and at making a call that a stop could cut short. */

#include "harm.h"

#include "../toy/toy_image.h"

#include <fcntl.h>
#include <linux/io_uring.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>

enum { ROUNDS = 300, SIZE = 1 << 18, MESSAGES = 40, PIPE_SIZE = 1 << 16 };

static char data[SIZE];
static int ends[2], other_ends[2], file, copy, poller, device;
static struct iovec part = {data, 100};
static struct mmsghdr messages[MESSAGES];

static void *drain(void *unused) {
  static char buffer[4096];
  while (read(ends[0], buffer, sizeof buffer) > 0) {
  }
  return unused;
}

static void *feed(void *unused) {
  while (write(ends[0], "message", 8) > 0) {
  }
  return unused;
}

static void wait_for_events(void) { REQUIRE(epoll_wait(poller, &(struct epoll_event){0}, 1, 1) == 0); }

static void sleep_briefly(void) { REQUIRE(nanosleep(&(struct timespec){0, 100000}, 0) == 0); }

static void write_much(void) { REQUIRE(write(ends[1], data, SIZE) == SIZE); }

static void get_random_bytes(void) { REQUIRE(getrandom(data, SIZE, 0) == SIZE); }

static void send_file(void) {
  REQUIRE(lseek(copy, 0, SEEK_SET) == 0 && sendfile(copy, file, &(off_t){0}, SIZE) == SIZE);
}

static void copy_range(void) { REQUIRE(copy_file_range(file, &(off_t){0}, copy, &(off_t){0}, SIZE, 0) == SIZE); }

static void splice_a_pipe(void) {
  REQUIRE(write(other_ends[1], data, PIPE_SIZE) == PIPE_SIZE);
  REQUIRE(splice(other_ends[0], 0, ends[1], 0, SIZE, 0) == PIPE_SIZE);
}

static void send_messages(void) { REQUIRE(sendmmsg(ends[1], messages, MESSAGES, 0) == MESSAGES); }

static void receive_messages(void) { REQUIRE(recvmmsg(ends[1], messages, MESSAGES, 0, 0) == MESSAGES); }

static void read_device(void) { REQUIRE(pread(device, data, SIZE, 0) == SIZE); }

static void submit_and_wait(void) {
  static struct io_uring_params layout;
  static struct io_uring_sqe *request;
  static unsigned *words;
  static long ring;
  if (!words) {
    REQUIRE((ring = syscall(SYS_io_uring_setup, 1, &layout)) >= 0);
    words = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, (int)ring, IORING_OFF_SQ_RING);
    request = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, (int)ring, IORING_OFF_SQES);
  }
  static const struct timespec delay = {0, 300000};
  *request = (struct io_uring_sqe){.opcode = IORING_OP_TIMEOUT, .addr = (uintptr_t)&delay, .len = 1};
  ++words[layout.sq_off.tail / sizeof *words];
  REQUIRE(syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, 0, 0) == 1);
  REQUIRE(++words[layout.cq_off.head / sizeof *words] == words[layout.cq_off.tail / sizeof *words]);
}

int main(int argc, char **argv) {
  const struct scenario calls[] = {SCENARIO(wait_for_events),  SCENARIO(sleep_briefly),   SCENARIO(write_much),
                                   SCENARIO(get_random_bytes), SCENARIO(send_file),       SCENARIO(copy_range),
                                   SCENARIO(splice_a_pipe),    SCENARIO(send_messages),   SCENARIO(receive_messages),
                                   SCENARIO(read_device),      SCENARIO(submit_and_wait), {0}};
  REQUIRE(argc == 2 && socketpair(AF_UNIX, strstr(argv[1], "messages") ? SOCK_DGRAM : SOCK_STREAM, 0, ends) == 0);
  REQUIRE(setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &(int){PAGE}, sizeof(int)) == 0 && pipe(other_ends) == 0);
  file = memfd_create("data", 0), copy = memfd_create("copy", 0), poller = epoll_create1(0);
  device = open("/dev/urandom", O_RDONLY);
  REQUIRE(write(file, data, SIZE) == SIZE);
  for (int i = 0; i < MESSAGES; ++i)
    messages[i].msg_hdr = (struct msghdr){.msg_iov = &part, .msg_iovlen = 1};
  start(strcmp(argv[1], "receive_messages") == 0 ? feed : drain, 0);

  char *code = map_code();
  write_spin(code);
  for (int round = 0; round < ROUNDS; ++round) {
    spin(code, 1);
    REQUIRE(choose(argv[1], calls) == 0);
  }
}
