// Finds the CPU's features and its core, from the probes of arch.yaml.
#include "machine.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <tilewright/runtime.h>
#include <unistd.h>

// Each table ends with a row of zeros.
typedef struct {
  uint64_t gives;
  uint32_t place[5];
} probe;

typedef struct {
  uint64_t guards;
  long system_call[3];
} permission;

typedef struct {
  const char *name;
  uint64_t stands_for;
  tw_core values;
} core_entry;

typedef struct {
  uint32_t first, last;
  tw_index core;
} core_id_range;

typedef struct {
  const char *name;  // in lower case, without hyphens and underscores
  uint64_t features;
} named_cpu;

#include "machine_tables.h"

int tw_scan_file(const char *path, const char *format, ...) {
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  va_list places;
  va_start(places, format);
  const int count = vfscanf(file, format, places);
  va_end(places);
  fclose(file);
  return count;
}

#ifdef __x86_64__
#include <cpuid.h>

// Zeros for a leaf that the CPU lacks.
static uint32_t cpuid(uint32_t leaf, uint32_t subleaf, uint32_t number) {
  uint32_t words[4] = {0};
  if (!subleaf || subleaf <= cpuid(leaf, 0, 0)) {
    __get_cpuid_count(leaf, subleaf, words, words + 1, words + 2, words + 3);
  }
  return words[number];
}

// The registers that the system saves.
static uint32_t xcr0(void) {
  uint32_t low = 0, high;
  if (cpuid(1, 0, 2) & bit_OSXSAVE) __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  return low;
}

static bool is_present(const uint32_t *place) {
  return cpuid(place[0], place[1], place[2]) >> place[3] & 1 && tw_has_all(xcr0(), place[4]);
}

static uint32_t core_id(void) {
  const uint32_t signature = cpuid(1, 0, 0), family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
  return family << 8 | (signature >> 12 & 0xf0) | (signature >> 4 & 0xf);
}
#else
static bool is_present(const uint32_t *place) { return getauxval(place[0]) >> place[1] & 1; }

static uint32_t core_id(void) {
  uint64_t midr = 0;
#ifdef __aarch64__
  // Linux answers for the register, if it says so.
  if (getauxval(AT_HWCAP) & HWCAP_CPUID) __asm__ volatile("mrs %0, midr_el1" : "=r"(midr));
#endif
  return (midr >> 12 & 0xff000) | (midr >> 4 & 0xfff);
}
#endif

static tw_index find_core(uint64_t features) {
  const uint32_t id = core_id();
  for (const core_id_range *each = core_ids; each->last; ++each) {
    if (each->first <= id && id <= each->last) return each->core;
  }
  tw_index found = 0;
  for (tw_index number = 0; cores[number].name; ++number) {
    if (cores[number].stands_for && tw_has_all(features, cores[number].stands_for)) found = number;
  }
  return found;
}

// TILEWRIGHT_CPU can only take features away.
static void follow_setting(tw_machine *machine, const char *setting) {
  char name[64] = {0};
  size_t length = 0;
  for (const char *next = setting; *next && length < sizeof name - 1; ++next) {
    if (!strchr("-_ \t\n", *next)) name[length++] = *next >= 'A' && *next <= 'Z' ? *next - 'A' + 'a' : *next;
  }
  if (!length || !strcmp(name, "host") || !strcmp(name, "native")) return;
  for (const named_cpu *each = named_cpus; each->name; ++each) {
    if (strcmp(name, each->name)) continue;
    machine->features &= each->features;
    return;
  }
  fprintf(stderr, "tilewright: ignoring TILEWRIGHT_CPU, since no CPU is called '%.60s'\n", setting);
}

#define SCAN_CACHE(name, ...)                                                              \
  (snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu0/cache/index%d/" name, index), \
   tw_scan_file(path, __VA_ARGS__))

static void read_caches(tw_core *core) {
  tw_index *const sizes[] = {&core->l1_kib, &core->l2_kib, &core->l3_kib};
  char path[80], type;
  int level, kib;
  for (int index = 0; SCAN_CACHE("type", "%c", &type) == 1; ++index) {
    if (type == 'I' || SCAN_CACHE("level", "%d", &level) != 1 || SCAN_CACHE("size", "%d", &kib) != 1) continue;
    if (1 <= level && level <= 3 && kib > 0) *sizes[level - 1] = level == 3 ? tw_max(kib, core->l2_kib) : kib;
  }
}

static tw_machine machine;

static void examine(void) {
  machine.features = ASSUMED_FEATURES;
  for (const probe *each = probes; each->gives; ++each) machine.features |= is_present(each->place) ? each->gives : 0;
  machine.core_number = find_core(machine.features);
  follow_setting(&machine, getenv("TILEWRIGHT_CPU") ?: "");
  machine.is_supported = tw_has_all(machine.features, REQUIRED_FEATURES);
  for (const permission *each = permissions; each->guards; ++each) {
    const long *call = each->system_call;
    if (machine.features & each->guards && syscall(call[0], call[1], call[2])) machine.features &= ~each->guards;
  }
  machine.core = cores[machine.core_number].values;
  read_caches(&machine.core);
}

const tw_machine *tw_this_machine(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, examine);
  return &machine;
}

TW_PUBLIC const char *tw_core_name(void) { return cores[tw_this_machine()->core_number].name; }
