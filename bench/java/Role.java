import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.time.Instant;
import java.util.List;
import java.util.concurrent.TimeUnit;
import org.apache.pulsar.client.api.ProducerBuilder;
import org.apache.pulsar.client.api.PulsarClient;
import org.apache.pulsar.client.api.transaction.Transaction;

/**
 * A program that is connected from the request "open" to the request "close". In between rounds it
 * has no client, whose timer would tick, and keeps only its compiled code.
 */
abstract class Role {
    /** Seconds without a message after which none is expected any more. */
    static final int PATIENCE = 60;

    PulsarClient client;

    abstract void open(List<String> topics) throws Exception;

    /** Ends whatever closing the client would not. */
    void close() throws Exception {}

    /** Carries out one of the role's own requests. */
    long perform(String request, List<String> arguments) throws Exception {
        throw new IllegalArgumentException("no request " + request);
    }

    final long handle(String request, List<String> arguments) throws Exception {
        switch (request) {
            case "open" -> {
                String url = System.getenv("PULSAR_SERVICE_URL");
                client = PulsarClient.builder().serviceUrl(url).enableTransaction(true).build();
                open(arguments);
            }
            case "close" -> {
                close();
                // Waiting would add two seconds, in which its event loop only sleeps.
                client.closeAsync();
            }
            default -> {
                return perform(request, arguments);
            }
        }
        return 0;
    }

    final ProducerBuilder<byte[]> producerFor(String topic) {
        return client.newProducer()
                .topic(topic)
                .blockIfQueueFull(true)
                .sendTimeout(0, TimeUnit.SECONDS);
    }

    final Transaction begin() throws Exception {
        return client.newTransaction().withTransactionTimeout(5, TimeUnit.MINUTES).build().get();
    }

    /** Connects to where libpq's variables lead, without autocommit. */
    static Connection connect() throws SQLException {
        var variables = System.getenv();
        String url = "jdbc:postgresql://%s:%s/%s".formatted(
                variables.get("PGHOST"), variables.get("PGPORT"), variables.get("PGDATABASE"));
        Connection connection = DriverManager.getConnection(
                url, variables.get("PGUSER"), variables.get("PGPASSWORD"));
        connection.setAutoCommit(false);
        return connection;
    }

    /** Microseconds since 1970, by the clock that PostgreSQL reads too. */
    static long now() {
        Instant instant = Instant.now();
        return TimeUnit.SECONDS.toMicros(instant.getEpochSecond()) + instant.getNano() / 1000;
    }
}
