"""One module for each public function, composed from the lower packages."""
