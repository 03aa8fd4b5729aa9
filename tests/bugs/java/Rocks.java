import org.rocksdb.FlushOptions;
import org.rocksdb.Options;
import org.rocksdb.RocksDB;
import org.rocksdb.RocksDBException;

/** An application of RocksDB that stores 1,000 keys. Usage: Rocks COMMAND DIR. */
public final class Rocks {
  private static final int KEYS = 1000;

  public static void main(String[] args) throws Exception {
    RocksDB.loadLibrary();
    switch (args[0]) {
      case "read-beside-the-writer" -> readBesideTheWriter(args[1]);
      case "fail-a-new-manifest" -> failANewManifest(args[1]);
      case "count" -> System.out.println(count(args[1]));
      default -> throw new IllegalArgumentException(args[0]);
    }
  }

  private static void readBesideTheWriter(String dir) throws RocksDBException {
    try (RocksDB writer = RocksDB.open(options(), dir)) {
      store(writer, 0, 500);
      try (RocksDB reader = RocksDB.openReadOnly(dir)) {
        store(writer, 500, KEYS);
      }
    }
  }

  /** A limit on the size of files stands in for a full disk: a small table fits, and no MANIFEST. */
  private static void failANewManifest(String dir) throws Exception {
    try (RocksDB db = RocksDB.open(options().setMaxManifestFileSize(1024), dir)) {
      for (int from = 0; from < KEYS; from += 20) {
        store(db, from, from + 20);
      }
      String pid = Long.toString(ProcessHandle.current().pid());
      new ProcessBuilder("prlimit", "--pid", pid, "--fsize=2048").start().waitFor();
      try {
        store(db, 0, 1);
      } catch (RocksDBException expected) {
        return;
      }
    }
    throw new IllegalStateException("the flush did not fail");
  }

  private static int count(String dir) {
    int found = 0;
    try (RocksDB db = RocksDB.open(new Options(), dir)) {
      for (int number = 0; number < KEYS; number++) {
        found += db.get(key(number)) == null ? 0 : 1;
      }
    } catch (RocksDBException e) {
      System.err.println(e.getMessage());
    }
    return found;
  }

  private static Options options() {
    return new Options().setCreateIfMissing(true).setDisableAutoCompactions(true);
  }

  private static void store(RocksDB db, int from, int to) throws RocksDBException {
    for (int number = from; number < to; number++) {
      db.put(key(number), key(number));
    }
    db.flush(new FlushOptions().setWaitForFlush(true));
  }

  private static byte[] key(int number) {
    return Integer.toString(number).getBytes();
  }
}
