import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.Statement;
import java.util.List;
import org.apache.pulsar.client.api.Producer;
import org.apache.pulsar.client.api.transaction.Transaction;

/** Sends the keys and payloads that a query returns, in one Pulsar transaction. */
final class BulkProducer extends Role {
    private Producer<byte[]> producer;
    private Connection database;
    private Transaction transaction;

    @Override
    void open(List<String> topics) throws Exception {
        producer = producerFor(topics.get(0)).create();
        database = connect();
    }

    @Override
    void close() throws Exception {
        database.close();
    }

    @Override
    long perform(String request, List<String> arguments) throws Exception {
        switch (request) {
            case "send" -> send(arguments.get(0));
            case "commit" -> transaction.commit().get();
            default -> super.perform(request, arguments);
        }
        return 0;
    }

    private void send(String query) throws Exception {
        transaction = begin();
        try (Statement statement = database.createStatement()) {
            statement.setFetchSize(10_000);
            ResultSet rows = statement.executeQuery(query);
            while (rows.next()) {
                producer.newMessage(transaction)
                        .key(rows.getString(1))
                        .value(rows.getBytes(2))
                        .sendAsync();
            }
        }
        database.commit();
        producer.flush();
    }
}
