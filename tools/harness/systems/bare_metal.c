// The rest of driver.c for a board: the emulator's files through semihosting, and arrays in whole chunks of the
// arena, with a closed chunk after each. The architecture's `startup` file follows this one.
enum { CHUNKS = 64, CHUNK = ARENA_SIZE / CHUNKS };
// A closed chunk lies on either side of the stack.
enum { STACK_CHUNK = 1, FIRST_ARRAY_CHUNK = 3 };
#define STACK_TOP (ARENA + (STACK_CHUNK + 1) * CHUNK)

// The startup file defines these two; docs/atoms.md says how.
static word semihost(word operation, const void *argument);
static void open_chunks(unsigned long long chunks);

enum { SYS_OPEN = 1, SYS_WRITE0 = 4, SYS_WRITE = 5, SYS_READ = 6, SYS_EXIT_EXTENDED = 0x20 };
enum { READ_BINARY = 1, WRITE_BINARY = 5, APPLICATION_EXIT = 0x20026 };

static _Noreturn void finish(word status) {
  for (;;) semihost(SYS_EXIT_EXTENDED, (word[]){APPLICATION_EXIT, status});
}

static _Noreturn void fail(const char *cause, __UINTPTR_TYPE__ number) {
  char digits[2 * sizeof number + 1];
  digits[2 * sizeof number] = 0;
  for (word place = 2 * sizeof number; place--; number >>= 4) digits[place] = "0123456789abcdef"[number & 15];
  semihost(SYS_WRITE0, cause);
  semihost(SYS_WRITE0, " 0x");
  semihost(SYS_WRITE0, digits);
  finish(1);
}

static word requests, replies;

#define OPEN(name, mode) semihost(SYS_OPEN, (word[]){(word)name, mode, sizeof name - 1})
static void prepare(void) { requests = OPEN("requests", READ_BINARY), replies = OPEN("replies", WRITE_BINARY); }

// There is no kernel to ask: the startup file switches every unit on.
static void ask_permission(word number, word first, word second) {}

static void transfer(word operation, word file, void *place, word size) {
  // The answer is the number of bytes that were not moved.
  if (semihost(operation, (word[]){file, (word)place, size})) finish(0);
}

static void read_request(void *place, word size) { transfer(SYS_READ, requests, place, size); }
static void write_reply(void *place, word size) { transfer(SYS_WRITE, replies, place, size); }

static char *allocate(word array, word size, _Bool guards_end) {
  static word next;
  static unsigned long long open;
  if (array == 0) next = FIRST_ARRAY_CHUNK, open = 1 << STACK_CHUNK;
  const word first = next, end = first + (size + CHUNK - 1) / CHUNK;
  if (end >= CHUNKS) fail("the arrays do not fit in the board's arena, whose size is", ARENA_SIZE);
  for (; next < end; ++next) open |= 1ull << next;
  open_chunks(open);
  ++next;
  return (char *)ARENA + (guards_end ? end * CHUNK - size : first * CHUNK);
}
