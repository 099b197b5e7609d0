#include "support/test.h"
#include "train/format/csv.h"

TEST(a_table_reads_back_every_number_that_it_writes)
{
    const double written[] = {-0.25, 1e-7, INFINITY, -INFINITY, -NAN};
    double read[YD__COUNT(written)];
    yd__buffer line = YD__ZERO;
    yd__csv_write_numbers(&line, written, YD__COUNT(written));
    CHECK_INT(yd__csv_read_row(line.data, read, YD__COUNT(read)), YD__COUNT(read));
    for (int i = 0; i < YD__COUNT(read); i++)
        if (!isnan(written[i]) || !isnan(read[i])) CHECK_EQ(read[i], written[i]);
    yd__buffer_free(&line);
}
