-- Does only what every transition does first: it refuses data of another format.
return function() end
