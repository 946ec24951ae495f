/* File systems as gcsfuse has them: no directory with files is renamed, no inode is free, and space is counted in
 * fragments. With QUOTA set, nothing can be allocated, whatever is free. */
#include "common.h"

#include <dirent.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

int renameat(int from, const char *old, int to, const char *new) {
    int entries = 0;
    DIR *directory = fdopendir(openat(from, old, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    while (directory && readdir(directory)) entries++;
    if (directory) closedir(directory);
    return entries > 2 ? (errno = EMFILE, -1) : REAL(renameat)(from, old, to, new);
}

int fstatvfs(int file, struct statvfs *disk) {
    int result = REAL(fstatvfs)(file, disk);
    disk->f_files = 1000, disk->f_ffree = disk->f_favail = 0;
    disk->f_bsize = 1, disk->f_frsize = 1 << 20, disk->f_blocks = disk->f_bavail = 5000;
    return result;
}

int fstatfs64(int file, struct statfs64 *disk) {
    enum { FUSE = 0x65735546, PROC = 0x9fa0 };
    int result = REAL(fstatfs64)(file, disk);
    if (disk->f_type != PROC) disk->f_type = FUSE;
    return result;
}

int fallocate(int file, int mode, off_t start, off_t length) {
    errno = getenv("QUOTA") ? EDQUOT : EOPNOTSUPP;
    return -1;
}
