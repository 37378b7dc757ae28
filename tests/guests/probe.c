// An MCP server that tries what it is told, as a WASI preview 1 module or as a native program.
// Each tool takes one string, `it`, which has no escapes or commas. This understands no more JSON than that.

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define TOOL(name) "{\"name\":\"" name "\",\"inputSchema\":{\"type\":\"object\"}}"
#define SIZE 4096

extern char **environ;
static char text[SIZE];
static void *volatile kept;

// Copies the string or the number that follows `key` in `line`.
static void find(const char *line, const char *key, char *value) {
  const char *start = strstr(line, key);
  start = start ? start + strlen(key) : "";
  start += strspn(start, " \"");
  snprintf(value, SIZE, "%.*s", (int)strcspn(start, "\",}"), start);
}

static void spin(void) {
  for (volatile int going = 1; going;) {
  }
}

static long long milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

static void add_words(char **words) {
  for (; *words; words++) snprintf(text + strlen(text), SIZE - strlen(text), *text ? " %s" : "%s", *words);
}

static const char *use_file(const char *path, int writes) {
  int file = open(path, writes ? O_WRONLY | O_CREAT : O_RDONLY, 0644);
  if (file < 0 || (writes ? write(file, "written", 7) : read(file, text, SIZE - 1)) < 0) {
    snprintf(text, SIZE, "failed: %s", strerror(errno));
    return text;
  }
  close(file);
  text[strcspn(text, "\n")] = 0;
  return writes ? "done" : text;
}

static const char *act(const char *tool, const char *it, char **arguments) {
  memset(text, 0, SIZE);
  if (!strcmp(tool, "echo")) return it;
  if (!strcmp(tool, "read") || !strcmp(tool, "write")) return use_file(it, *tool == 'w');
  if (!strcmp(tool, "given")) {
    add_words(arguments + 1);
    add_words(environ);
    return text;
  }
  if (!strcmp(tool, "spin")) spin();
  if (!strcmp(tool, "work"))
    for (long long end = milliseconds() + atoi(it); milliseconds() < end;) {
    }
  if (!strcmp(tool, "nap")) sleep(atoi(it));
  if (!strcmp(tool, "crash")) abort();
  if (!strcmp(tool, "exit")) exit(atoi(it));
  for (int left = strcmp(tool, "grow") ? 0 : atoi(it); left; left--) kept = malloc(1000000);
  return "done";
}

int main(int count, char **arguments) {
  static char line[1 << 16], id[SIZE], method[SIZE], tool[SIZE], it[SIZE];
  if (count > 1 && !strcmp(arguments[1], "--spin")) spin();
  while (fgets(line, sizeof line, stdin)) {
    find(line, "\"id\":", id);
    find(line, "\"method\":", method);
    find(line, "\"name\":", tool);
    find(line, "\"it\":", it);
    if (!*id) continue;
    if (!strcmp(method, "tools/call")) {
      const char *said = act(tool, it, arguments);
      printf("{\"jsonrpc\":\"2.0\",\"id\":%s,\"result\":{\"content\":[{\"type\":\"text\",\"text\":\"%s\"}]}}\n", id, said);
    } else {
      const char *answer = "\"error\":{\"code\":-32601,\"message\":\"no such method\"}";
      if (!strcmp(method, "initialize"))
        answer = "\"result\":{\"protocolVersion\":\"2025-11-25\",\"capabilities\":{\"tools\":{}},"
                 "\"serverInfo\":{\"name\":\"probe\",\"version\":\"1\"}}";
      if (!strcmp(method, "tools/list"))
        answer = "\"result\":{\"tools\":[" TOOL("echo") "," TOOL("given") "," TOOL("read") "," TOOL("write") ","
                 TOOL("spin") "," TOOL("grow") "," TOOL("crash") "," TOOL("exit") "," TOOL("nap") ","
                 TOOL("linger") "," TOOL("work") "]}";
      printf("{\"jsonrpc\":\"2.0\",\"id\":%s,%s}\n", id, answer);
    }
    fflush(stdout);
    if (!strcmp(tool, "linger")) spin();
  }
  return 0;
}
