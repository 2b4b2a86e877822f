// Linked into the streaming example, it counts all that the process allocates before the first
// step, and from then to the end of the stream. The linker's --wrap shows it those two moments.
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include <treadle/treadle.h>

void* __libc_malloc(size_t bytes);
void* __libc_calloc(size_t count, size_t bytes);
void* __libc_realloc(void* memory, size_t bytes);
void* __libc_memalign(size_t alignment, size_t bytes);
treadle_status __real_treadle_rnn_forward(const treadle_rnn*, const treadle_rnn_forward_args*,
                                          const treadle_context*);
void __real_treadle_rnn_destroy(treadle_rnn*);

static int steps;
static int at_start_up;
static int in_stream;

static void* counted(void* memory) {
  ++*(steps == 0 ? &at_start_up : &in_stream);
  return memory;
}

void* malloc(size_t bytes) { return counted(__libc_malloc(bytes)); }
void* calloc(size_t count, size_t bytes) { return counted(__libc_calloc(count, bytes)); }
void* realloc(void* memory, size_t bytes) { return counted(__libc_realloc(memory, bytes)); }
void* aligned_alloc(size_t alignment, size_t bytes) {
  return counted(__libc_memalign(alignment, bytes));
}
int posix_memalign(void** memory, size_t alignment, size_t bytes) {
  *memory = aligned_alloc(alignment, bytes);
  return *memory == NULL ? ENOMEM : 0;
}

treadle_status __wrap_treadle_rnn_forward(const treadle_rnn* rnn,
                                          const treadle_rnn_forward_args* args,
                                          const treadle_context* context) {
  ++steps;
  return __real_treadle_rnn_forward(rnn, args, context);
}

void __wrap_treadle_rnn_destroy(treadle_rnn* rnn) {
  printf("Allocations: %d at start-up, %d in %d steps\n", at_start_up, in_stream, steps);
  __real_treadle_rnn_destroy(rnn);
}
