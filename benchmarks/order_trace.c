// Preloaded by order.py, to note which of the command's functions run. It traps the first call of each. For x86-64.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <ucontext.h>
#include <unistd.h>

// The file TABLE holds these, by address. All traced processes share it.
static struct function { uint8_t *start; uint32_t first_byte, has_run; } *functions;
static size_t count;

static void note(int signal, siginfo_t *info, void *context) {
  greg_t *next = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
  uint8_t *start = (uint8_t *)--*next;
  size_t low = 0, high = count;
  while (high - low > 1) {
    size_t middle = (low + high) / 2;
    *(functions[middle].start <= start ? &low : &high) = middle;
  }
  functions[low].has_run = 1;
  *start = functions[low].first_byte;
}

__attribute__((constructor)) static void set_traps(void) {
  struct stat status;
  int table = strcmp(program_invocation_short_name, "scabbard") ? -1 : open(TABLE, O_RDWR);
  if (table < 0 || fstat(table, &status)) return;
  functions = mmap(0, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, table, 0);
  count = status.st_size / sizeof *functions;
  close(table);
  uint8_t *page = functions->start - (uintptr_t)functions->start % getpagesize();
  mprotect(page, functions[count - 1].start + 1 - page, PROT_READ | PROT_WRITE | PROT_EXEC);
  sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = note, .sa_flags = SA_SIGINFO}, 0);
  for (struct function *it = functions; it < functions + count; it++) {
    it->first_byte = *it->start;
    *it->start = 0xcc;
  }
}
