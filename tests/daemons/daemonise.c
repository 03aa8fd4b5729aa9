// Opens a RocksDB database while its parent lives, and writes 30 MB once that has exited.
#include <rocksdb/c.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void check(const char *error) {
    if (error) {
        fprintf(stderr, "%s\n", error);
        exit(1);
    }
}

int main(int argc, char **argv) {
    int opened[2];
    char *error = NULL, key[16], value[1000] = {0};
    pid_t parent = getpid();
    if (argc != 2 || pipe(opened)) return 2;
    if (fork()) {
        close(opened[1]);
        return read(opened[0], key, 1) != 0;
    }

    rocksdb_options_t *options = rocksdb_options_create();
    rocksdb_options_set_create_if_missing(options, 1);
    rocksdb_options_set_write_buffer_size(options, 1 << 20);
    rocksdb_t *db = rocksdb_open(options, argv[1], &error);
    check(error);
    close(opened[1]);
    while (getppid() == parent) usleep(1000);

    rocksdb_writeoptions_t *plain = rocksdb_writeoptions_create();
    for (int n = 0; n < 30000; n++) {
        int length = snprintf(key, sizeof key, "%d", n * 7919 % 30000);
        rocksdb_put(db, plain, key, length, value, sizeof value, &error);
        check(error);
    }
    rocksdb_close(db);
    puts("closed");
}
