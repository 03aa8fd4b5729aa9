<?xml version="1.0"?>
<configuration>
  <!-- The default, checksummed class ignores a log's sync. -->
  <property>
    <name>fs.file.impl</name>
    <value>org.apache.hadoop.fs.RawLocalFileSystem</value>
  </property>
</configuration>
