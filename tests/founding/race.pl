# The actors of race.rs. File N lives in table N / 100, in a region of its own.
use strict;
use warnings;

my ($role, @arguments) = @ARGV;

# archiver FIRST STRIDE COUNT
sub archiver {
    my ($first, $stride, $count) = @_;
    for (my $n = $first; $n < $count; $n += $stride) {
        my $table = "data/default/t" . int($n / 100);
        my $made = "archive";
        mkdir($made .= "/$_") for split "/", "$table/r$n/cf";
        # Hadoop runs chmod at this point, which takes longer.
        select undef, undef, undef, 0.0002;
        my $file = "$table/r$n/cf/f$n";
        rename $file, "archive/$file" or unlink $file or die "$file: $!";
        # A region with nothing to archive leaves an empty directory.
        mkdir "archive/$table/empty" if $n % 100 == 99;
    }
}

sub children {
    opendir my $listing, $_[0] or return;
    return map { "$_[0]/$_" } grep { !/^\./ } readdir $listing;
}

sub number { $_[0] =~ /(\d+)$/ ? $1 : -1 }

my $recursive;
my $contested = 0;

# Visits only the two highest numbers at each level, to stay at the archivers' heels.
sub sweep {
    my ($dir) = @_;
    my @children = sort { number($b) <=> number($a) } children($dir);
    if (!@children) {
        $contested++ if $dir =~ m{/cf$};
        # Hadoop answers a failed rmdir by deleting whatever is inside by then.
        rmdir $dir or $recursive and unlink children($dir);
    }
    sweep($_) for grep { !m{/f\d+$} } splice @children, 0, 2;
}

# cleaner STOP_FILE (rmdir | recursive): prints how often it got between a mkdir and its rename.
sub cleaner {
    my ($stop, $manner) = @_;
    $recursive = $manner eq "recursive";
    until (-e $stop) { sweep($_) for children("archive") }
    print "$contested\n";
}

$role eq "archiver" ? archiver(@arguments) : cleaner(@arguments);
