#include "buffer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20, LEAST_RELEASED = 64 << 10, RELEASE_STEP = 4 << 20 };

// A tensor that is held as panels. It may outlive ggml's description of it.
typedef struct resident {
  struct resident *next;
  layout layout;
  char *panels;
  size_t row_bytes_in_all;
} resident;

typedef struct {
  char *memory;
  resident *residents;
} contents;

bool tw_becomes_panels(layout *l, const struct ggml_tensor *tensor) {
  return !tensor->view_src && tensor->op == GGML_OP_NONE && ggml_is_contiguous(tensor) && tw_find_layout(l, tensor);
}

// Whether the pages can be dropped, and would come back from a file if anyone read them again.
static bool is_mapped_file(const char *data, size_t size) {
  FILE *maps = fopen("/proc/self/maps", "re");
  if (!maps) return false;
  uintptr_t start = 0, end = 0;
  char access[5] = "";
  while (end <= (uintptr_t)data && fscanf(maps, "%" SCNxPTR "-%" SCNxPTR " %4s%*[^\n]", &start, &end, access) == 3) {}
  fclose(maps);
  return start <= (uintptr_t)data && (uintptr_t)data + size <= end && !strcmp(access, "r--s");
}

static void release_pages(const char *start, const char *end) {
  const uintptr_t page = sysconf(_SC_PAGESIZE), first = tw_round_up((tw_index)start, page);
  const uintptr_t last = (uintptr_t)end & -page;
  if (first < last) madvise((void *)first, last - first, MADV_DONTNEED);
}

typedef enum { GET, SET, FILL } direction;

// Between `data` and these bytes of the rows. To fill, `data` is one byte.
static void transfer(const layout *l, char *panels, direction way, char *data, size_t offset, size_t size) {
  // llama.cpp maps the whole model, so the process would otherwise hold every weight twice.
  const char *kept = way == SET && size >= LEAST_RELEASED && is_mapped_file(data, size) ? data : NULL;
  char *rows = NULL;
  while (size) {
    const tw_index row = offset / l->row_bytes % l->n, number = row / l->panel_rows;
    const tw_index count = tw_min(l->panel_rows, l->n - number * l->panel_rows), whole = count * l->row_bytes;
    const tw_index skipped = row % l->panel_rows * l->row_bytes + offset % l->row_bytes;
    const tw_index taken = tw_min(whole - skipped, size);
    char *panel = panels + offset / l->row_bytes / l->n * l->matrix_bytes + number * l->panel_bytes;
    if (taken == whole && way == SET) {
      tw_rows_to_panel(l, panel, data, l->row_bytes, count);
    } else if (taken == whole && way == GET) {
      tw_panel_to_rows(l, panel, data, count);
    } else {
      rows = rows ?: malloc(l->panel_rows * l->row_bytes);
      // ggml gives these functions no way to fail.
      if (!rows) GGML_ABORT("tilewright: out of memory");
      tw_panel_to_rows(l, panel, rows, count);
      if (way == GET) memcpy(data, rows + skipped, taken);
      if (way == SET) memcpy(rows + skipped, data, taken);
      if (way == FILL) memset(rows + skipped, *data, taken);
      if (way != GET) tw_rows_to_panel(l, panel, rows, l->row_bytes, count);
    }
    offset += taken, size -= taken, data += way == FILL ? 0 : taken;
    if (kept && (!size || data - kept >= RELEASE_STEP)) release_pages(kept, data), kept = data;
  }
  free(rows);
}

// A view is a range of its owner's rows.
static void access_tensor(const struct ggml_tensor *tensor, direction way, char *data, size_t offset, size_t size) {
  const struct ggml_tensor *owner = owner_of(tensor);
  char *place = (char *)tensor->data + offset;
  layout l;
  if (tw_becomes_panels(&l, owner)) return transfer(&l, owner->data, way, data, place - (char *)owner->data, size);
  if (way == GET) memcpy(data, place, size);
  if (way == SET) memcpy(place, data, size);
  if (way == FILL) memset(place, *data, size);
}

static void get_tensor(ggml_backend_buffer_t _, const struct ggml_tensor *tensor, void *data, size_t offset,
                       size_t size) {
  access_tensor(tensor, GET, data, offset, size);
}

static void set_tensor(ggml_backend_buffer_t _, struct ggml_tensor *tensor, const void *data, size_t offset,
                       size_t size) {
  access_tensor(tensor, SET, (char *)data, offset, size);
}

static void fill_tensor(ggml_backend_buffer_t _, struct ggml_tensor *tensor, uint8_t value, size_t offset,
                        size_t size) {
  access_tensor(tensor, FILL, (char *)&value, offset, size);
}

static enum ggml_status add_tensor(ggml_backend_buffer_t buffer, struct ggml_tensor *tensor) {
  contents *own = buffer->context;
  layout l;
  if (!tw_becomes_panels(&l, tensor)) return GGML_STATUS_SUCCESS;
  resident *added = malloc(sizeof *added);
  if (!added) return GGML_STATUS_ALLOC_FAILED;
  *added = (resident){own->residents, l, tensor->data, ggml_nbytes(tensor)};
  own->residents = added;
  return GGML_STATUS_SUCCESS;
}

static void forget_tensors(ggml_backend_buffer_t buffer) {
  contents *own = buffer->context;
  for (resident *each; (each = own->residents); free(each)) own->residents = each->next;
}

static void clear(ggml_backend_buffer_t buffer, uint8_t value) {
  const contents *own = buffer->context;
  memset(own->memory, value, buffer->size);
  for (const resident *each = own->residents; each; each = each->next) {
    transfer(&each->layout, each->panels, FILL, (char *)&value, 0, each->row_bytes_in_all);
  }
}

static void *base(ggml_backend_buffer_t buffer) { return ((contents *)buffer->context)->memory; }

static void free_buffer(ggml_backend_buffer_t buffer) {
  forget_tensors(buffer);
  free(base(buffer));
  free(buffer->context);
}

static ggml_backend_buffer_t new_buffer(ggml_backend_buffer_type_t type, size_t size) {
  const struct ggml_backend_buffer_i functions = {
      .free_buffer = free_buffer, .get_base = base, .init_tensor = add_tensor, .memset_tensor = fill_tensor,
      .set_tensor = set_tensor, .get_tensor = get_tensor, .clear = clear, .reset = forget_tensors,
  };
  contents *own = calloc(1, sizeof *own);
  if (!own || posix_memalign((void **)&own->memory, size < HUGE_PAGE ? TW_CACHE_LINE : HUGE_PAGE, size)) {
    return free(own), NULL;
  }
  // Generation reads every weight for each token, and small pages would each cost a miss in the TLB.
  if (size >= HUGE_PAGE) madvise(own->memory, size, MADV_HUGEPAGE);
  return ggml_backend_buffer_init(type, functions, own, size);
}

static size_t size_of(ggml_backend_buffer_type_t _, const struct ggml_tensor *tensor) {
  layout l;
  const size_t panels = tw_becomes_panels(&l, tensor) ? l.matrix_bytes * tensor->ne[2] * tensor->ne[3] : 0;
  return tw_max(panels, ggml_nbytes(tensor));
}

static const char *name(ggml_backend_buffer_type_t _) { return "Tilewright"; }
static size_t alignment(ggml_backend_buffer_type_t _) { return TW_CACHE_LINE; }

struct ggml_backend_buffer_type tw_weights_type = {
    .iface = {.get_name = name, .alloc_buffer = new_buffer, .get_alignment = alignment, .get_alloc_size = size_of},
};
