<!-- The libraries of the peers. Maven only fetches them. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>pg_pulsar</groupId>
  <artifactId>bench</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <properties>
    <debezium.version>3.7.1.Final</debezium.version>
  </properties>
  <dependencies>
    <!-- Maven would pick the Pulsar client's, which is too old for Debezium. -->
    <dependency>
      <groupId>com.fasterxml.jackson.core</groupId>
      <artifactId>jackson-annotations</artifactId>
      <version>2.21</version>
    </dependency>
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-client</artifactId>
      <version>4.2.4</version>
    </dependency>
    <dependency>
      <groupId>io.debezium</groupId>
      <artifactId>debezium-embedded</artifactId>
      <version>${debezium.version}</version>
    </dependency>
    <dependency>
      <groupId>io.debezium</groupId>
      <artifactId>debezium-connector-postgres</artifactId>
      <version>${debezium.version}</version>
    </dependency>
    <!-- The JDBC sink gives the reason for a failure only to its log. -->
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>2.0.17</version>
    </dependency>
    <!-- Only a judge. Maven has no later one. -->
    <dependency>
      <groupId>org.apache.pulsar</groupId>
      <artifactId>pulsar-io-jdbc-postgres</artifactId>
      <version>4.0.8</version>
      <exclusions>
        <!-- It has the same classes as the client above. -->
        <exclusion>
          <groupId>org.apache.pulsar</groupId>
          <artifactId>pulsar-client-original</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
